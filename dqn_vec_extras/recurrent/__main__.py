from dqn_vec_extras.recurrent import main

if __name__ == "__main__":
    main()
